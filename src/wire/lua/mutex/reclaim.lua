-- Writes back a lock that the server has lost. See lua/reclaiming.lua.
--
-- KEYS  lock, line, signal, private list, token counter
-- ARGV  claim id, value before the time, value after the time, ttl in ms, and the three of a reclaim
-- Reply 1 if the claim still had the lock, 2 if it has it again, else 0

local private, counter, ttl = KEYS[4], KEYS[5], ARGV[4]
local held = read()
if is_mine(held, ARGV[1]) and (has_finished(held) or update(digits(math.max(tonumber(ttl), time_left())))) then
  raise(counter)
  return 1
end
if type(held) == 'table' or is_buried(private) or has_granted(counter) then
  return 0
end
-- A server that is out of memory refuses a script whose first write adds data.
redis.call('PEXPIRE', private, LINE_TTL)
if held and not is_mine(held, ARGV[1]) then
  -- Only a hold from before ours can be one that a stale snapshot brought back.
  local since = string.match(held, 'leasehold/1 .* since=(%d+)')
  if began == '' or not since or tonumber(since) >= tonumber(token) then
    return 0
  end
  remove(true)
end
if not create(ARGV[2] .. token .. ARGV[3], ttl) then
  return 0
end
raise(counter)
return 2
