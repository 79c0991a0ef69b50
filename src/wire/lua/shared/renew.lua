-- KEYS  lock
-- ARGV  member, kind, ttl in ms, and 1 if it is a writer that has become a reader
-- Reply 1 if the claim is a holder, else 0

local expiry = redis.call('TYPE', lock).ok == 'zset' and expiry_of(member)
-- Invariant 4: a late renewal leaves alone a holder that has finished and stays for its min_hold.
if not expiry or expiry < now or (redis.call('ZSCORE', lock, 'since ' .. id_of(member)) or 0) % 1 > 0 then
  return 0
end
write_even_if_full()
-- A stale snapshot may show it as the writer still.
if ARGV[4] == '1' and redis.call('ZREM', lock, 'write') == 1 then
  redis.call('ZADD', lock, -1, 'read')
end
set_expiry(member, math.max(expiry, now + ARGV[3]))
return 1
