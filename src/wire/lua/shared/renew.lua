-- KEYS  lock
-- ARGV  member, kind, ttl in ms
-- Reply 1 if the claim is a holder, else 0

local expiry = redis.call('TYPE', lock).ok == 'zset' and expiry_of(member)
if not expiry or expiry < now then
  return 0
end
write_even_if_full()
set_expiry(member, math.max(expiry, now + ARGV[3]))
return 1
