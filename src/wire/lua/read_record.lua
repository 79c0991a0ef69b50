-- KEYS  lock, record, mark. The lock is there for a sharding proxy, which routes by the first key.
-- ARGV  optionally, the most bytes to return
-- Reply the record, else the mark, else nil; or 0 if the record is longer than that

local beyond = ARGV[1] and redis.call('GETRANGE', KEYS[2], ARGV[1], ARGV[1])
if beyond and beyond ~= '' then
  return 0
end
return redis.call('GET', KEYS[2]) or redis.call('GET', KEYS[3])
