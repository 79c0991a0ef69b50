-- KEYS  lock, record
-- ARGV  claim id
-- Reply 1 if the claim has the lock and a record was removed, else 0

-- Invariant 4: a late copy finds that the claim no longer has the lock, and spares a newer record.
return is_mine(read(), ARGV[1]) and redis.call('DEL', KEYS[2]) or 0
