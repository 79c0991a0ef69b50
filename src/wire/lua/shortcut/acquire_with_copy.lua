-- Like acquire.lua beside it, on a server that evicts. It goes before lua/copies.lua, and has its KEYS and
-- ARGV. With no register, the slot has no copy to restore or to remove.

if #ARGV == 6 and ARGV[6] ~= 'check' and redis.call('EXISTS', KEYS[1], KEYS[2], KEYS[4], KEYS[7], KEYS[8]) == 0 then
  local time = redis.call('TIME')
  local micros = time[1] .. string.sub('00000' .. time[2], -6)
  local now, last = time[1] * 1000000 + time[2], tonumber(redis.call('GET', KEYS[5]) or 0)
  local value = ARGV[3] .. micros .. ARGV[4]
  if last and last >= 0 and last < now and redis.call('SET', KEYS[1], value, 'NX', 'PX', ARGV[5]) then
    local expiry = string.format('%.0f', math.floor(now / 1000) + ARGV[5])
    redis.call('SET', KEYS[5], micros, 'PX', '3600000')
    redis.call('SET', KEYS[7], expiry .. ' string ' .. value)
    redis.call('ZADD', KEYS[8], expiry, 'copy ' .. KEYS[7])
    return now
  end
end
