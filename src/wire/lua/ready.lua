-- Runs the commands of an uncontended mutex, and so fails as taking one would. It leaves no key.
--
-- KEYS  a lock that nobody uses, and a helper key of it, which an ACL may treat otherwise
-- Reply 1

redis.call('TIME')
redis.call('EXISTS', KEYS[1], KEYS[2])
-- This must be the first write, since a full server refuses only that. It expires even if DEL is refused.
redis.call('SET', KEYS[1], '', 'PX', '1')
redis.call('GET', KEYS[1])
redis.call('PTTL', KEYS[1])
redis.call('PEXPIRE', KEYS[1], '1')
redis.call('DEL', KEYS[1])
return 1
