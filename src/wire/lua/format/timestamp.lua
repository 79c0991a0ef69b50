-- The SETNX and GETSET lock: a string at KEYS[1] whose value is its expiry in epoch milliseconds.
-- See string.lua for what each function does.
--
-- That value has no room for an owner, so the last key holds '<expiry> <stamp>'. It alone decides
-- among our own clients, whatever a legacy client does to the lock.

local lock, side = KEYS[1], KEYS[#KEYS]

-- A legacy holder's time left. A key with a TTL, or with any other value, is never judged by its
-- value: it could be another library's id that happens to be a number.
local function legacy_time_left(value)
  if #value == 13 and string.find(value, '^%d+$') and redis.call('PTTL', lock) == -1 then
    return value - millis(clock())
  end
end

local function read()
  local kind = redis.call('TYPE', lock).ok
  if kind ~= 'string' and kind ~= 'none' then
    return {}
  end
  local value, ours = redis.call('GET', lock), redis.call('GET', side)
  if ours then
    -- If a legacy client changed the lock, its holder has lost it, but may not know yet.
    local expiry, stamp = string.match(ours, '^(%d+) (.*)$')
    return value == expiry and stamp or ''
  end
  return value and (legacy_time_left(value) or 0) >= 0 and ''
end

local function update(ttl, value)
  -- PEXPIRE goes first: a server that is out of memory allows it, and then the rest.
  local ours = redis.call('PEXPIRE', side, ttl) == 1 and redis.call('GET', side)
  if not ours then
    return false
  end
  local expiry = digits(millis(clock()) + ttl)
  redis.call('SET', side, expiry .. ' ' .. (value or string.match(ours, '^%d+ (.*)$')), 'PX', ttl)
  return redis.call('SET', lock, expiry, 'PX', ttl)
end

local function create(value, ttl)
  local expiry = digits(millis(clock()) + ttl)
  if not redis.call('SET', side, expiry .. ' ' .. value, 'NX', 'PX', ttl) then
    return false
  end
  if (legacy_time_left(redis.call('GET', lock) or '') or 0) < 0 then
    redis.call('DEL', lock)
  end
  if redis.call('SET', lock, expiry, 'NX', 'PX', ttl) then
    return true
  end
  redis.call('DEL', side)
end

local function remove(whoever)
  redis.call('DEL', lock, side)
  return 0
end

local function time_left()
  local ours = redis.call('PTTL', side)
  if ours >= 0 then
    return ours
  end
  return legacy_time_left(redis.call('GET', lock) or '') or redis.call('PTTL', lock)
end
