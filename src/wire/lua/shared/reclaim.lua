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
if expiry and expiry % 1 > 0 and began ~= '' then
  evict(member)
elseif expiry then
  if not has_finished(member) then
    set_expiry(member, math.max(expiry, now + ARGV[3]))
  end
  raise(counter)
  return 1
end
if is_buried(private) or has_granted(counter) then
  return 0
end

-- Whether a holder that entered at this time may be live, and so have the better right.
local function outranks(entered)
  -- A stale permit cannot be told from a live one. All of them stay, which only keeps new holders out.
  return (entered >= millis(began) and entered <= now) or (not total and entered > since)
end

-- A stale ticket may have let a waiter in. It gives way, unless it has been granted.
if began ~= '' and not has_room(kind, member) then
  local holders = redis.call('ZRANGEBYSCORE', lock, 0, '+inf', 'WITHSCORES')
  for index = 1, #holders, 2 do
    if holders[index + 1] % 1 > 0 then
      evict(holders[index])
    end
  end
end
if not has_room(kind, member) then
  if began == '' then
    return 0
  end
  local entries = redis.call('ZRANGEBYSCORE', lock, '-inf', '(' .. KIND_FLOOR, 'WITHSCORES')
  for index = 2, #entries, 2 do
    if outranks(math.floor(-entries[index])) then
      return 0
    end
  end
  if not total then
    redis.call('DEL', lock)
    state, used = nil, 0
  end
end
enter(kind, member, now + ARGV[3])
redis.call('ZADD', lock, digits(-since), 'since ' .. id_of(member))
raise(counter)
return 2
