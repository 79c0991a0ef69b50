-- KEYS  lock, record, mark
-- ARGV  claim id
-- Reply 1 if the claim has the lock and a record or mark was removed, else 0

-- Invariant 4: a late copy finds that the claim no longer has the lock, and spares a newer record.
return is_mine(read(), ARGV[1]) and redis.call('DEL', KEYS[2], KEYS[3]) > 0 and 1 or 0
