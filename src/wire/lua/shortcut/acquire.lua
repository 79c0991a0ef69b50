-- Goes before everything else in the string formats' acquire, and takes a free lock that nobody waits
-- for. Defining the other files' functions would add a quarter to the server's work.
--
-- NX is not test enough for the lock, as on Kvrocks it overwrites a key of another type. The counter
-- is read last, as a rival can come and go before that where a script is no transaction.

if ARGV[5] ~= 'check' and ARGV[5] ~= 'follow' and not ARGV[8] and redis.call('EXISTS', KEYS[1], KEYS[2], KEYS[4]) == 0 then
  local time = redis.call('TIME')
  local micros = time[1] .. string.sub('00000' .. time[2], -6)
  local now = time[1] * 1000000 + time[2]
  local last = redis.call('SET', KEYS[1], ARGV[2] .. micros .. ARGV[3], 'NX', 'PX', ARGV[4])
      and tonumber(redis.call('GET', KEYS[5]) or 0)
  if last and last >= 0 and last < now then
    redis.call('SET', KEYS[5], ARGV[7] and string.format('%.0f', now + ARGV[7]) or micros, 'PX', '3600000')
    return now
  end
end
