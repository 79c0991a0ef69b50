-- KEYS  any keys of one lock, the lock first
-- Reply the type of each

local types = {}
for index, key in ipairs(KEYS) do
  types[index] = redis.call('TYPE', key).ok
end
return types
