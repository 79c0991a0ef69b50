-- ARGV  member, kind
-- Reply 1 if the lock was held, 0 if it was free, or {'clash'} if the key is of another type

if not load() then
  return {'clash'}
end
return force_once(private, function()
  local removed = redis.call('DEL', lock)
  state, used = nil, 0
  admit()
  return removed
end)
