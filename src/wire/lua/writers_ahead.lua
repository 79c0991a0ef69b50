-- KEYS  lock, queue and readers of a read-write lock
-- Reply {1 if a reader has a ticket, the first tickets of the writers that arrived before every such reader}

-- A reader in a crowd has no ticket, and is behind every writer.
local first_reader = redis.call('ZRANGE', KEYS[3], 0, 0, 'WITHSCORES')[2]
local before = first_reader and '(' .. first_reader or '+inf'
return {first_reader and 1 or 0, redis.call('ZRANGEBYSCORE', KEYS[2], 0, before, 'LIMIT', 0, 32)}
