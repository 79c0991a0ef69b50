-- ARGV  member, kind
-- Reply 1 if the lock was held, 0 if it was free, or {'clash'} if the key is of another type

-- Invariant 4: a second copy of this call must spare the next holder.
if is_buried(private) then
  return 1
elseif not load() then
  return {'clash'}
end
local removed = redis.call('DEL', lock)
if removed == 1 then
  bury(private)
end
state, used = nil, 0
admit()
return removed
