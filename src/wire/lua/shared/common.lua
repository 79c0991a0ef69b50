-- Goes before each script of the read-write lock and the semaphore.
--
-- KEYS  lock, queue, readers, tickets, private list, token counter; some scripts get the lock alone
-- ARGV  member, kind, ...
--
-- The lock is one sorted set, so that one key holds all that exclusion depends on:
--   '<weight> <stamp>'  a holder; the score is its expiry in ms. It is half a ms higher for a
--                       waiter that has been let in, and has no token yet
--   kind                'read', 'write' or 'permits:<total>'; the score is minus the weight in use
--   'since <id>'        the score is minus the ms at which that holder entered. It is half a ms
--                       lower once the holder has finished, and stays only for its min_hold
-- A waiter's ticket is its member in `readers` or else `queue`, scored by arrival, and in `tickets`,
-- scored by expiry.

local TICKET_TTL = 2000 -- ms
local KIND_FLOOR = '-1e10' -- below every weight and above every time

local lock, queue, readers, tickets, private = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local member, kind = ARGV[1], ARGV[2]
local total = tonumber(string.match(kind, '^permits:(%d+)$'))
local micros = clock()
local now = millis(micros)

local state, used = nil, 0 -- the lock's kind and its weight in use

local unwoken = {} -- the ids of the waiters that were admitted and that the client must wake

-- Every script's reply goes through this.
local function with_unwoken(reply)
  return unwoken[1] and {'unwoken', unwoken, reply} or reply
end

local function weight_of(holder)
  return tonumber(string.match(holder, '^%d+'))
end

local function id_of(holder)
  return string.match(holder, 'id=(%x+)')
end

local function evict(holder)
  used = used - weight_of(holder)
  if used > 0 then
    redis.call('ZREM', lock, holder, 'since ' .. id_of(holder))
    redis.call('ZADD', lock, -used, state)
  else
    redis.call('DEL', lock)
    state = nil
  end
end

-- Reads the lock and evicts expired holders. False if the key is in use as something else.
local function load()
  local found = redis.call('TYPE', lock).ok
  if found ~= 'zset' then
    return found == 'none'
  end
  local head = redis.call('ZRANGEBYSCORE', lock, KIND_FLOOR, -1, 'WITHSCORES', 'LIMIT', 0, 1)
  if head[1] ~= kind and (total or (head[1] ~= 'read' and head[1] ~= 'write')) then
    return false
  end
  state, used = head[1], -head[2]
  for _, holder in ipairs(redis.call('ZRANGEBYSCORE', lock, 0, '(' .. digits(now))) do
    evict(holder)
  end
  return true
end

local function expiry_of(holder)
  return tonumber(redis.call('ZSCORE', lock, holder))
end

-- Invariant 4: a late request leaves alone a holder that has finished, and stays only for its min_hold.
local function has_finished(holder)
  return (redis.call('ZSCORE', lock, 'since ' .. id_of(holder)) or 0) % 1 > 0
end

-- The key outlasts its longest-lived holder a little. A time that has passed by the moment it is set
-- would delete the key in mid-script, while `used` still counts its holders.
local function set_expiry(holder, expiry)
  redis.call('ZADD', lock, digits(expiry), holder)
  local longest = redis.call('ZRANGE', lock, -1, -1, 'WITHSCORES')[2]
  -- lua/copies.lua sets `keep`, on a server that evicts keys with a TTL. While the slot migrates, a script gets
  -- the lock alone and runs without that.
  if not (KEYS.keep and KEYS.keep(lock, longest) or not queue and redis.call('PTTL', lock) == -1) then
    redis.call('PEXPIRE', lock, digits(longest - now + 50))
  end
end

local function has_room(wanted, holder)
  if total then
    return used + weight_of(holder) <= total
  end
  return not state or (state == 'read' and wanted == 'read')
end

local function enter(as, holder, expiry)
  state, used = as, used + weight_of(holder)
  redis.call('ZADD', lock, -used, state, digits(-now), 'since ' .. id_of(holder))
  set_expiry(holder, expiry)
end

local function leave_line(waiter)
  redis.call('ZREM', tickets, waiter)
  redis.call('ZREM', queue, waiter)
  redis.call('ZREM', readers, waiter)
end

-- Lets a waiter in, for only as long as its ticket had left, in case it is dead.
local function call_in(as, waiter)
  local expiry = tonumber(redis.call('ZSCORE', tickets, waiter))
  leave_line(waiter)
  -- Invariant 2: a ticket can outlive its wait, and must not shorten the lease of a holder.
  if expiry and not (state and expiry_of(waiter)) then
    enter(as, waiter, expiry)
    if waiter ~= member then
      redis.call('ZADD', lock, digits(expiry) .. '.5', waiter)
      -- That list is in this slot but undeclared, so a migration or a strict server can refuse it.
      if not pcall(wake, string.sub(private, 1, -33) .. id_of(waiter)) then
        unwoken[#unwoken + 1] = id_of(waiter)
      end
    end
  end
end

-- Lets in everyone whose turn it is: in order of arrival, except that after a writer all readers go.
local function admit(after_writer)
  if redis.call('EXISTS', tickets) == 0 then
    return
  end
  for _, waiter in ipairs(redis.call('ZRANGEBYSCORE', tickets, 0, '(' .. digits(now))) do
    leave_line(waiter)
  end
  local head = redis.call('ZRANGE', queue, 0, 0, 'WITHSCORES')
  -- A ticket may have been evicted. If its waiter is alive, it takes another.
  while head[1] and not redis.call('ZSCORE', tickets, head[1]) do
    leave_line(head[1])
    head = redis.call('ZRANGE', queue, 0, 0, 'WITHSCORES')
  end
  if not total and state ~= 'write' then
    local before = not after_writer and head[2] or '+inf'
    for _, reader in ipairs(redis.call('ZRANGEBYSCORE', readers, 0, before)) do
      call_in('read', reader)
    end
  end
  local as = total and kind or 'write'
  while head[1] and has_room(as, head[1]) do
    call_in(as, head[1])
    head = redis.call('ZRANGE', queue, 0, 0)
  end
end

-- A server that is out of memory refuses a script whose first write adds data. This write adds none.
local function write_even_if_full()
  redis.call('ZREM', lock, '')
end
