-- Goes around any script on a server that evicts keys with a TTL, as locks and records have. It never
-- evicts a key with none. So each such key gets a *copy* with no TTL, from which it is restored before the
-- script runs. The slot's *register* is a sorted set of what has no TTL, by when it may be removed.
--
-- KEYS  the script's own; each key to protect and its copy; the register
-- ARGV  how many keys are protected; the script's own
--
-- A copy is '<expiry in ms> <type> <value>'. A shared lock has none: its holders have expiries of their
-- own, so its key goes without a TTL instead.

local finish = (function()
  local LONGEST = 1024 -- bytes of a run-once record that are copied whole

  local register, protected = table.remove(KEYS), {}
  for index = 1, tonumber(table.remove(ARGV, 1)) do
    local copy = table.remove(KEYS)
    protected[index] = {copy = copy, key = table.remove(KEYS)}
  end
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)

  local function digits(number)
    return string.format('%.0f', number)
  end

  -- What the key's copy must hold, and the key's time left.
  local function describe(entry)
    local key = entry.key
    local found, value = redis.call('TYPE', key).ok, nil
    if found == 'hash' then
      value = redis.call('HGET', key, 'leasehold')
    elseif found == 'string' then
      value = redis.call('GETRANGE', key, 0, 65535)
      -- Of a long result, only the fact that the work ran is kept, and its fingerprint.
      local version, flags = string.byte(value, 1, 2)
      if version == 1 and #value > LONGEST then
        value = '\1' .. string.char(2 + flags % 2) .. string.sub(value, 3, 2 + 32 * (flags % 2))
      end
    end
    return value and found .. ' ' .. value, value and redis.call('PTTL', key), found
  end

  -- On a server that has never been near full, a missing lock was removed on purpose. Its count of
  -- evictions is not enough: that can be reset, and a promoted replica's leaves out its primary's.
  local function may_be_evicted(entry)
    local is_lock = entry.key == KEYS[1] or string.find(entry.key, '}:owner:', 1, true)
    local function figure(section, name)
      local info = is_lock and redis.pcall('INFO', section)
      return tonumber(type(info) == 'string' and string.match(info, '\n' .. name .. ':(%d+)') or 'x')
    end
    if figure('stats', 'evicted_keys') ~= 0 then
      return true
    end
    local peak, limit = figure('memory', 'used_memory_peak'), figure('memory', 'maxmemory')
    return not (peak and limit) or (limit > 0 and peak * 2 > limit)
  end

  local function restore(entry, ttl)
    local kind, value = string.match(entry.copied, '^(%a+) (.*)$')
    -- A server that is out of memory refuses a script whose first write adds data.
    redis.call('DEL', entry.key)
    if kind == 'hash' then
      redis.call('HSET', entry.key, 'mode', 'write', 'leasehold', value)
      redis.call('PEXPIRE', entry.key, digits(ttl))
    else
      redis.call('SET', entry.key, value, 'PX', digits(ttl))
    end
  end

  -- When the last holder of a shared lock that has no TTL expires. False for any other key.
  local function last_expiry(key)
    local kind = redis.call('TYPE', key).ok == 'zset' and redis.call('PTTL', key) == -1
        and redis.call('ZRANGEBYSCORE', key, '-1e10', -1, 'LIMIT', 0, 1)[1] or ''
    local is_lock = kind == 'read' or kind == 'write' or string.find(kind, '^permits:%d+$')
    return is_lock and redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]
  end

  -- An entry can be out of date, as a renewal during a migration does not write it.
  local function remove(member)
    local shared, copy = string.match(member, '^shared (.*)$'), string.match(member, '^copy (.*)$')
    local last = shared and last_expiry(shared) or copy and string.match(redis.call('GET', copy) or '', '^%d+')
    if last and tonumber(last) >= now then
      return redis.call('ZADD', register, last, member)
    elseif last or copy then
      redis.call('DEL', shared or copy)
    end
    redis.call('ZREM', register, member)
  end

  -- Each entry that is written removes two that have expired. Their keys are in this slot but
  -- undeclared, so a migration can refuse them.
  local function enter(member, expiry)
    redis.call('ZADD', register, digits(expiry), member)
    for _, expired in ipairs(redis.call('ZRANGEBYSCORE', register, 0, '(' .. digits(now), 'LIMIT', 0, 2)) do
      pcall(remove, expired)
    end
  end

  -- For lua/shared/common.lua. False if the key must keep the TTL that another client gave it.
  function KEYS.keep(key, expiry)
    local has_none = redis.call('PTTL', key) == -1 or redis.pcall('PERSIST', key) == 1
    return has_none and (enter('shared ' .. key, expiry) or true)
  end

  for _, entry in ipairs(protected) do
    local stored = redis.call('GET', entry.copy)
    local expiry, copied = string.match(stored or '', '^(%d+) (.*)$')
    entry.has_copy, entry.copied = stored, copied
    if expiry and tonumber(expiry) > now and redis.call('EXISTS', entry.key) == 0 and may_be_evicted(entry) then
      restore(entry, expiry - now)
    end
    entry.value, entry.ttl, entry.type = describe(entry)
    -- It would have expired, and the script may be for another kind of lock, which cannot clear it.
    if entry.type == 'zset' and tonumber(last_expiry(entry.key) or now) < now then
      remove('shared ' .. entry.key)
    end
  end

  -- Only what the script wrote is copied, so another library's lock never is.
  return function(reply)
    for _, entry in ipairs(protected) do
      local value, ttl, found = describe(entry)
      local id = value and entry.copied and value ~= entry.copied and string.match(value, 'id=%x+')
      -- A migration can leave the copy with an older stamp of the same claim.
      local is_stale = id and id == string.match(entry.copied, 'id=%x+')
          or value and entry.has_copy and entry.ttl and ttl < entry.ttl - 1000
      if value and ttl >= 0 and (value ~= entry.value or ttl > entry.ttl or is_stale) then
        redis.call('SET', entry.copy, digits(now + ttl) .. ' ' .. value)
        enter('copy ' .. entry.copy, now + ttl)
      elseif entry.has_copy and value ~= entry.copied then
        redis.call('DEL', entry.copy)
        redis.call('ZREM', register, 'copy ' .. entry.copy)
      end
      if entry.type == 'zset' and found == 'none' then
        redis.call('ZREM', register, 'shared ' .. entry.key)
      end
    end
    return reply
  end
end)()
