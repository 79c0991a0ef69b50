-- Reads which list of shards this server belongs to, and may record that the caller's list is in use.
--
-- KEYS  the list's key. Its value is '<in use until, in ms> <list>'
-- ARGV  the caller's list, ms for which it is in use or 0 to only read, ms to remember it after that,
--       and 'kept' if the server evicts keys that have a TTL
-- Reply 1 if the server knew this list, 0 if it did not, {'other', list, ms for which that is in use},
--       or {'damaged', key}

local key, ours, now = KEYS[1], ARGV[1], millis(clock())
local found, list, left = redis.call('TYPE', key).ok, nil, 0
local stored = found == 'string' and redis.call('GET', key)
if stored then
  left, list = string.match(stored, '^(%d+) (.*)$')
  left = list and left - now
end
if not left or left > ABSURD or (found ~= 'string' and found ~= 'none') then
  return {'damaged', key}
end
if list ~= ours and left > 0 then
  return {'other', list, math.floor(left)}
end
if ARGV[2] ~= '0' then
  -- It never shortens, as another client's leases may be longer.
  left = math.max(left, tonumber(ARGV[2]))
  -- PEXPIRE goes first: a server that is out of memory allows it, and then the rest.
  redis.call('PEXPIRE', key, digits(left + ARGV[3]))
  local value = digits(now + left) .. ' ' .. ours
  if ARGV[4] == 'kept' then
    redis.call('SET', key, value)
  else
    redis.call('SET', key, value, 'PX', digits(left + ARGV[3]))
  end
end
return list == ours and 1 or 0
