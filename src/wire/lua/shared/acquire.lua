-- ARGV  member, kind, ttl in ms, role, and any further ones of the mutex
-- Roles and replies are those of the mutex. Every role but `try` takes or refreshes a ticket.
-- Two more: `join` lets a reader in beside present readers even if a writer is waiting, and `admit`
-- asks for nothing, but lets in the waiters that have room.

local LONGEST_WAIT = 30000 -- ms

local ttl, role = tonumber(ARGV[3]), ARGV[4]
if not load() then
  return {'clash'}
end

if role == 'admit' then
  admit()
  return {'gone'}
end

if redis.call('EXISTS', tickets, private) > 0 then
  if is_buried(private) then
    if role == 'woken' then
      redis.call('DEL', private)
    end
    return {'gone'}
  end
  admit()
end

local expiry = state and expiry_of(member)
if expiry then
  set_expiry(member, math.max(expiry, now + ttl))
elseif has_room(kind, member) and (role == 'join' and state or not redis.call('ZRANGE', queue, 0, 0)[1]) then
  enter(kind, member, now + ttl)
  if role == 'join' then
    leave_line(member)
  end
else
  if role ~= 'try' then
    local line = kind == 'read' and readers or queue
    redis.call('ZADD', line, 'NX', micros, member)
    redis.call('ZADD', tickets, digits(now + TICKET_TTL), member)
    redis.call('PEXPIRE', line, LINE_TTL)
    redis.call('PEXPIRE', tickets, LINE_TTL)
  end
  local wait = LONGEST_WAIT
  for _, key in ipairs({lock, tickets}) do
    local first = redis.call('ZRANGEBYSCORE', key, 0, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2]
    wait = math.min(wait, (first or math.huge) - now)
  end
  local newest = redis.call('ZRANGE', lock, 0, 0)[1] or ''
  return {'busy', math.floor(wait), 0, newest, 0, ''}
end

if role == 'check' then
  wake(private)
end
return next_token(KEYS[6], micros, ARGV[6], ARGV[7])
