-- Reads or changes the list of a lock's long waiters. It is a hash whose fields are numbered places,
-- as that needs no command beyond the mutex's. Each value is '<expiry> <since> <text>', in ms.
--
-- KEYS  the list, which may come after its lock
-- ARGV  the number of places; to change an entry also its id; to keep it also its text, ms waited
--       and ms to live
-- Reply when reading, {text, ms waited, ms to live} for each live entry

local LIST_TTL = '70000' -- ms, which is longer than any entry lives

local list, id, now = KEYS[#KEYS], ARGV[2], millis(clock())
local places = {}
for place = 1, tonumber(ARGV[1]) do
  places[place] = digits(place)
end
local live, own, free = {}, nil, nil
for place, value in ipairs(redis.call('HMGET', list, (table.unpack or unpack)(places))) do
  local expiry, since, text = string.match(value or '', '^(%d+) (%d+) (.*)$')
  if text and id and string.find(text, id, 1, true) then
    own = place
  elseif text and tonumber(expiry) > now then
    live[#live + 1] = {text, math.floor(math.max(now - since, 0)), math.floor(expiry - now)}
  else
    free = free or place
  end
end

if not id then
  return live
elseif ARGV[3] and (own or free) then
  local value = digits(now + ARGV[5]) .. ' ' .. digits(now - ARGV[4]) .. ' ' .. ARGV[3]
  redis.call('HSET', list, places[own or free], value)
  redis.call('PEXPIRE', list, LIST_TTL)
elseif own then
  redis.call('HDEL', list, places[own])
end
return 0
