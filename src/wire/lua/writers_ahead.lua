-- KEYS  lock, queue and readers of a read-write lock
-- Reply the first tickets of the writers that arrived before every reader that has a ticket

-- A reader in a crowd has no ticket, and is behind every writer.
local first_reader = redis.call('ZRANGE', KEYS[3], 0, 0, 'WITHSCORES')[2]
return redis.call('ZRANGEBYSCORE', KEYS[2], 0, first_reader and '(' .. first_reader or '+inf', 'LIMIT', 0, 32)
