-- Like acquire.lua beside it, for the release of a lock that nobody waits for.

if #ARGV == 1 and #KEYS == 5 and redis.call('EXISTS', KEYS[2]) == 0 then
  local value = redis.pcall('GET', KEYS[1])
  if type(value) == 'string' and string.find(value, ARGV[1], 1, true) then
    return redis.call('DEL', KEYS[1])
  end
end
