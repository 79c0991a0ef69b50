-- KEYS  lock, line, signal, private list, token counter
-- Reply 1 if the lock was held, 0 if it was free, or {'clash'} if the key is of another type

local held = read()
if type(held) == 'table' then
  return {'clash'}
end
return force_once(KEYS[4], function()
  if not held then
    return 0
  end
  remove(true)
  if redis.call('EXISTS', KEYS[2]) == 1 then
    pass_baton(KEYS[2], KEYS[3], millis(clock()))
  end
  return 1
end)
