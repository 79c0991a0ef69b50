-- Tries each command that the other scripts use, to find one that this server refuses in a script.
--
-- KEYS  lock, a key to scribble on
-- Reply {command, its error} for each that is refused

local scratch, refused = KEYS[2], {}

local function try(command, ...)
  local reply = redis.pcall(command, ...)
  if type(reply) == 'table' and reply.err then
    refused[#refused + 1] = {command, reply.err}
  end
end

local function clear()
  redis.pcall('PEXPIRE', scratch, '1000')
  try('DEL', scratch)
end

try('TIME')
try('SET', scratch, '', 'NX', 'PX', '1000')
try('PEXPIRE', scratch, '1000')
try('GETRANGE', scratch, '0', '0')
for _, command in ipairs({'GET', 'EXISTS', 'TYPE', 'PTTL'}) do
  try(command, scratch)
end
clear()
try('RPUSH', scratch, '')
try('LINDEX', scratch, '0')
try('LLEN', scratch)
try('LPOP', scratch)
clear()
for _, command in ipairs({'HSET', 'HMGET', 'HDEL'}) do
  try(command, scratch, 'a', 'b')
end
try('HGET', scratch, 'a')
clear()
for _, command in ipairs({'ZADD', 'ZRANGE', 'ZRANGEBYSCORE', 'ZREM'}) do
  try(command, scratch, '0', '0')
end
try('ZSCORE', scratch, '0')
clear()
return refused
