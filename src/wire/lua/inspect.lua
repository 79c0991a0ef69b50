-- Reads any key, and writes nothing.
--
-- KEYS  the key, which may come after its lock
-- Reply {type, now in ms, PTTL, kind, holders}, where each holder is {value, expiry, since}. A
--       mutex has one holder, and only its value. The kind is '' unless it is a shared lock.

local key = KEYS[#KEYS]
local found, now = redis.call('TYPE', key).ok, millis(clock())
local kind, holders = '', {}

if found == 'string' then
  -- Far longer than any stamp, and far shorter than an ordinary value can be.
  holders[1] = {redis.call('GETRANGE', key, 0, 16383), 0, 0}
elseif found == 'hash' then
  holders[1] = {redis.call('HGET', key, 'leasehold') or '', 0, 0}
elseif found == 'zset' then
  local head = redis.call('ZRANGEBYSCORE', key, '-1e10', -1, 'LIMIT', 0, 1)[1] or ''
  if head == 'read' or head == 'write' or string.find(head, '^permits:%d+$') then
    kind = head
    local live = redis.call('ZRANGEBYSCORE', key, digits(now), '+inf', 'WITHSCORES')
    for index = 1, #live, 2 do
      local id = string.match(live[index], 'id=(%x+)') or ''
      local since = -(redis.call('ZSCORE', key, 'since ' .. id) or 0)
      local value = live[index] .. (since % 1 > 0 and ' finished=1' or '')
      holders[#holders + 1] = {value, math.floor(live[index + 1]), math.floor(since)}
    end
  end
end
return {found, now, redis.call('PTTL', key), kind, holders}
