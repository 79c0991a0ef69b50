-- KEYS  lock, line, signal, private list, token counter
-- Reply 1 if the lock was held, 0 if it was free, or {'clash'} if the key is of another type

-- Invariant 4: a second copy of this call must spare the next holder.
if is_buried(KEYS[4]) then
  return 1
end
local held = read()
if type(held) == 'table' then
  return {'clash'}
elseif not held then
  return 0
end
remove()
bury(KEYS[4])
if redis.call('EXISTS', KEYS[2]) == 1 then
  pass_baton(KEYS[2], KEYS[3], millis(clock()))
end
return 1
