-- Redisson's RLock: a hash at KEYS[1], with a TTL. See string.lua for what each function does.
--
-- Its plain, fair, spin and fenced locks ask whether the key exists. Its read and write locks look
-- only at the field `mode`, so ours says `write`.

local lock = KEYS[1]

local function read()
  local kind = redis.call('TYPE', lock).ok
  if kind == 'hash' then
    return redis.call('HGET', lock, 'leasehold') or ''
  end
  return kind ~= 'none' and {}
end

local function update(ttl, value)
  if redis.call('PEXPIRE', lock, ttl) == 0 then
    return false
  end
  if value then
    redis.call('HSET', lock, 'leasehold', value)
    redis.call('PEXPIRE', lock, ttl)
  end
  return true
end

local function create(value, ttl)
  -- `mode` goes alone first, as it is the same whoever writes it.
  if redis.call('HSET', lock, 'mode', 'write') == 0 then
    return false
  end
  redis.call('HSET', lock, 'leasehold', value)
  return update(ttl)
end

local function remove(whoever)
  local mode = redis.call('HGET', lock, 'mode')
  if whoever then
    redis.call('DEL', lock)
  else
    redis.call('HDEL', lock, 'leasehold', 'mode')
  end
  if redis.call('EXISTS', lock) == 1 then
    -- Another library has fields here too, and its holder goes on.
    if mode then
      redis.call('HSET', lock, 'mode', mode)
    end
    return 0
  end
  local tagged = string.find(lock, '{', 1, true) and lock or '{' .. lock .. '}'
  local told = 0
  -- Which of the two a waiter hears depends on its version. An ACL or an old server may refuse
  -- either, and that must not fail a release. The message 1 wakes all readers.
  for _, publish in ipairs({'PUBLISH', 'SPUBLISH'}) do
    told = told + (tonumber(redis.pcall(publish, 'redisson_lock__channel:' .. tagged, '0')) or 0)
    told = told + (tonumber(redis.pcall(publish, 'redisson_rwlock:' .. tagged, '1')) or 0)
  end
  return told
end

local function time_left()
  return redis.call('PTTL', lock)
end
