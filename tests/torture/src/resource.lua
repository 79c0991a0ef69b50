-- KEYS  the name's hash
-- ARGV  token, and for a write the two values that were read
-- Reply the fenced and the unfenced counter

local stored = redis.call('HMGET', KEYS[1], 'token', 'fenced', 'unfenced')
local current = tonumber(ARGV[1]) >= (tonumber(stored[1]) or 0)
if current then
  redis.call('HSET', KEYS[1], 'token', ARGV[1])
end

local function write(counter, value)
  redis.call('HSET', KEYS[1], counter, value + 1)
  redis.call('HINCRBY', KEYS[1], counter .. ' writes', 1)
end

if ARGV[2] then
  write('unfenced', ARGV[3])
  if current then
    write('fenced', ARGV[2])
  end
end
return {tonumber(stored[2]) or 0, tonumber(stored[3]) or 0}
