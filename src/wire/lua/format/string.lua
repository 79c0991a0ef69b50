-- The Plain and owner-JSON formats: a string at KEYS[1], with a TTL.
--
-- Every format defines these five functions, and lua/mutex uses no other access to the lock.

local lock = KEYS[1]

-- The holder's value, false if the lock is free, or a table if the key is of another type.
local function read()
  local value = redis.pcall('GET', lock)
  if type(value) ~= 'table' then
    return value
  end
  -- Unless the key is of another type, GET itself was refused, and trying again raises that error.
  local kind = redis.call('TYPE', lock).ok
  return kind ~= 'string' and kind ~= 'none' and value or redis.call('GET', lock)
end

-- Takes a lock that is free, and says whether it did. Where a script is no transaction, another
-- client can get there first.
local function create(value, ttl)
  return redis.call('SET', lock, value, 'NX', 'PX', ttl)
end

-- Sets the time left of a lock that is ours, and replaces its value if one is given. False if the
-- lock has expired since it was read, as it can where the clock runs on during a script.
local function update(ttl, value)
  local is_there = redis.call('PEXPIRE', lock, ttl) == 1
  return is_there and (not value or redis.call('SET', lock, value, 'XX', 'PX', ttl))
end

-- Frees a lock that is ours, or with `whoever` any lock. Returns how many waiters of another library
-- were told.
local function remove(whoever)
  redis.call('DEL', lock)
  return 0
end

-- Milliseconds until the lock frees itself; negative if it never does.
local function time_left()
  return redis.call('PTTL', lock)
end
