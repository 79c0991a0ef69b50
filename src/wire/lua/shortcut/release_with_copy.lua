-- Like acquire_with_copy.lua beside it, for the release.

if #ARGV == 2 and #KEYS == 8 and redis.call('EXISTS', KEYS[2]) == 0 then
  local value = redis.pcall('GET', KEYS[1])
  if type(value) == 'string' and string.find(value, ARGV[2], 1, true) then
    redis.call('DEL', KEYS[1], KEYS[7])
    redis.call('ZREM', KEYS[8], 'copy ' .. KEYS[7])
    return 1
  end
end
