-- KEYS  all, or the lock alone while its slot migrates
-- ARGV  member, kind
-- Reply 1

if load() and state and expiry_of(member) then
  -- A renewal may have stored the mode already, but it lets nobody in.
  if state == 'write' then
    -- The holder's own member keeps the key, and so its TTL, in being.
    redis.call('ZREM', lock, state)
    state = 'read'
    redis.call('ZADD', lock, -used, state)
  end
  if queue then
    admit(true)
  end
end
return 1
