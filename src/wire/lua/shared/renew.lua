-- KEYS  lock
-- ARGV  member, kind, ttl in ms, and 1 if it is a writer that has become a reader
-- Reply 1 if the claim is a holder, else 0

local expiry = redis.call('TYPE', lock).ok == 'zset' and expiry_of(member)
-- An entry with no token is one that a stale ticket has made, and not the holder's own.
if not expiry or expiry < now or expiry % 1 > 0 or has_finished(member) then
  return 0
end
write_even_if_full()
-- A stale snapshot may show it as the writer still.
if ARGV[4] == '1' and redis.call('ZREM', lock, 'write') == 1 then
  redis.call('ZADD', lock, -1, 'read')
end
set_expiry(member, math.max(expiry, now + ARGV[3]))
return 1
