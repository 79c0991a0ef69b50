-- Goes after the format and before each mutex script.
--
-- The line is a hash of marks, which exists while the lock is contended. It holds no queue, as the
-- server itself keeps blocked clients in order. Its fields:
--   wanted     a waiter is blocked on the signal list
--   handover   until when the free lock belongs to whoever popped the baton
--   overdue    the id of a poller that has waited long, and `window`, how long it needs to come back
--   reserved   until when the free lock belongs to that poller
--   served     the holder is such a poller, so a blocked waiter goes next
--   gap        until when the free lock is left to other libraries' clients
--   streak     since when our clients have kept the lock busy, and `last`, their last release
--   tail       on a quorum, the id of the claim that last began to wait

local HANDOVER = 250 -- ms

-- Invariant 4. Every format's value contains the claim's random id.
local function is_mine(held, id)
  return type(held) == 'string' and string.find(held, id, 1, true) ~= nil
end

-- Invariant 4: a late request leaves alone a lock that has been released, and stays only for its min_hold.
local function has_finished(held)
  return string.find(held, ' finished=', 1, true) ~= nil
end

local function keep_alive(line, ttl)
  redis.call('PEXPIRE', line, math.max(LINE_TTL, ttl or 0))
end

-- Invariant 8: one item wakes one waiter, the one that has been blocked longest.
local function pass_baton(line, signal, now)
  redis.call('LPOP', signal)
  redis.call('RPUSH', signal, 'baton')
  redis.call('PEXPIRE', signal, LINE_TTL)
  redis.call('HSET', line, 'handover', digits(now + HANDOVER))
  keep_alive(line)
end

-- A server that is out of memory refuses a script whose first write adds data. PEXPIRE adds none.
local function set_even_if_full(key, value, ttl)
  redis.call('PEXPIRE', key, ttl)
  redis.call('SET', key, value, 'PX', ttl)
end
