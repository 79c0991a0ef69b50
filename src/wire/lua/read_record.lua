-- KEYS  lock, record, mark. The lock is there for a sharding proxy, which routes by the first key.
-- ARGV  the most bytes to return or -1, and 1 if the replicas must have what is read
-- Reply nil, or {the record or else the mark, its ms left}. A longer record is left out as ''

local key = redis.call('EXISTS', KEYS[2]) == 1 and KEYS[2] or KEYS[3]
local left = redis.call('PTTL', key)
if left == -2 then
  return false
end
-- WAIT proves nothing after a script that wrote nothing.
if ARGV[2] == '1' and left > 0 then
  redis.call('PEXPIRE', key, string.format('%.0f', left))
end
local is_long = ARGV[1] ~= '-1' and redis.call('GETRANGE', key, ARGV[1], ARGV[1]) ~= ''
local record = is_long and '' or redis.call('GET', key)
return record and {record, left}
