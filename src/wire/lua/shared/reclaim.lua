-- Writes back a holder that the server has lost. See lua/reclaiming.lua.
--
-- ARGV  member, kind, ttl in ms, and the three of a reclaim
-- Reply 1 if the claim was still a holder, 2 if it is one again, else 0

local counter, since = KEYS[6], millis(token)
write_even_if_full()
if not load() then
  return 0
end
-- A stale snapshot may show it as a waiter still.
leave_line(member)
local expiry = state and expiry_of(member)
if expiry then
  set_expiry(member, math.max(expiry, now + ARGV[3]))
  raise(counter)
  return 1
end
if is_buried(private) or has_granted(counter) then
  return 0
end

-- A stale permit cannot be told from a live one. All of them stay, which only keeps new holders out.
if (began == '' or not total) and not has_room(kind, member) then
  -- Only holds from before ours can be ones that a stale snapshot brought back.
  local latest = redis.call('ZRANGE', lock, 0, 0, 'WITHSCORES')[2]
  if began == '' or math.floor(-latest) > since then
    return 0
  end
  redis.call('DEL', lock)
  state, used = nil, 0
end
enter(kind, member, now + ARGV[3])
redis.call('ZADD', lock, digits(-since), 'since ' .. id_of(member))
raise(counter)
return 2
