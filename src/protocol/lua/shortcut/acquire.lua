-- Goes before everything else in the string formats' acquire, and takes a free lock that nobody waits
-- for. Defining the other files' functions would add a quarter to the server's work.

if ARGV[5] ~= 'check' and redis.call('EXISTS', KEYS[2], KEYS[4]) == 0 then
  local time = redis.call('TIME')
  local micros = time[1] .. string.sub('00000' .. time[2], -6)
  if redis.call('SET', KEYS[1], ARGV[2] .. micros .. ARGV[3], 'NX', 'PX', ARGV[4]) then
    local last, now = redis.call('SET', KEYS[5], micros, 'PX', '3600000', 'GET'), time[1] * 1e6 + time[2]
    if (tonumber(last) or 0) < now then
      return now
    end
    -- The counter is ahead of the clock. The full script finds the lock ours, and deals with that.
    redis.call('SET', KEYS[5], last, 'KEEPTTL')
  end
end
