-- Redisson's RLock: a hash at KEYS[1], with a TTL. See string.lua for what each function does.
--
-- Redisson asks only whether the key exists and whether its own field is there, so one field of our
-- own excludes it.

local lock = KEYS[1]

local function read()
  local kind = redis.call('TYPE', lock).ok
  if kind == 'hash' then
    return redis.call('HGET', lock, 'leasehold') or ''
  end
  return kind ~= 'none' and {}
end

local function update(ttl, value)
  redis.call('PEXPIRE', lock, ttl)
  if value then
    redis.call('HSET', lock, 'leasehold', value)
  end
end

local function create(value, ttl)
  redis.call('HSET', lock, 'leasehold', value)
  update(ttl)
end

local function remove()
  redis.call('DEL', lock)
  local tagged = string.find(lock, '{', 1, true) and lock or '{' .. lock .. '}'
  local told = 0
  -- Which of the two a waiter hears depends on its version. An ACL or an old server may refuse
  -- either, and that must not fail a release.
  for _, publish in ipairs({'PUBLISH', 'SPUBLISH'}) do
    told = told + (tonumber(redis.pcall(publish, 'redisson_lock__channel:' .. tagged, 0)) or 0)
  end
  return told
end

local function time_left()
  return redis.call('PTTL', lock)
end
