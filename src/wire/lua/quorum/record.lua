-- Reads or writes one member's copy of a quorum's record. A version is two numbers, and the first is the
-- token of the holder that wrote it. The member takes no write whose token is less than it has *promised*.
--
-- KEYS  lock; the version, whose value is '<token> <count> <promised token>'; the value
-- ARGV  'read', the token to promise or 0, 0; or
--       'write', token, count, ms to keep the version, ms to keep the value, the value or ''. A time of
--       0 has no end; or
--       'copy', and the same, for a member that is catching up. It ignores the promise
-- Reply to a read, {token, count, the version's PTTL, the value or '', its PTTL, now in microseconds}.
--       Otherwise 0 if the promise refuses it, or else 1

local PROMISE_TTL = 60000 -- ms

local key, action, token, count = KEYS[2], ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local last, last_count, promised = string.match(redis.call('GET', key) or '', '^(%d+) (%d+) (%d+)$')
last, last_count, promised = tonumber(last or 0), tonumber(last_count or 0), tonumber(promised or 0)
local left = redis.call('PTTL', key)

local function set(name, value, ttl)
  -- A server that is out of memory refuses a script whose first write adds data.
  redis.call('DEL', name)
  if value ~= '' and ttl == 0 then
    redis.call('SET', name, value)
  elseif value ~= '' then
    redis.call('SET', name, value, 'PX', digits(ttl))
  end
end

local function set_version(first, second, ttl)
  set(key, table.concat({digits(first), digits(second), digits(math.max(promised, token))}, ' '), ttl)
end

if action == 'read' then
  if token > promised then
    set_version(last, last_count, left == -1 and 0 or math.max(left, PROMISE_TTL))
  end
  local value = redis.call('GET', KEYS[3]) or ''
  return {digits(last), digits(last_count), left, value, redis.call('PTTL', KEYS[3]), clock()}
end

if action == 'write' and token < promised then
  return 0
end
-- Invariant 4: a late or second copy changes nothing. A version outlasts those before it.
if token > last or (token == last and count > last_count) then
  set_version(token, count, ARGV[4] == '0' and 0 or math.max(left, tonumber(ARGV[4])))
  set(KEYS[3], ARGV[6], tonumber(ARGV[5]))
end
return 1
