-- KEYS  lock, line, signal, private list, token counter
-- ARGV  claim id, value before the time, value after the time, ttl in ms, role, window in ms, and on a
--       quorum the last two of next_token
-- Roles try      one try
--       follow   the same, unless the time in ms is past the window's. Its sender may be frozen
--       wait     will block if the lock is busy
--       woken    its BLPOP has just returned
--       check    is blocked on another connection, and wakes the line if the lock is free
--       race     like check, but takes a free lock, as foreign waiters would get there first
--       poll     will try again later
--       overdue  like poll, has waited long, and is back within the window
-- Reply token, {'ahead', token}, {'gone'}, {'clash'} if the key is of another type,
--       {'damaged', helper key} if that key's value makes no sense, or
--       {'busy', ms until worth a look, is the holder foreign, text that changes with the holder,
--        is no other waiter known to be blocked, on a quorum the id of the claim that last began to wait}

local line, signal, private, counter = KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local id, ttl, role = ARGV[1], ARGV[4], ARGV[5]
local micros = clock()
local value = ARGV[2] .. micros .. ARGV[3]
local blocked = role == 'check' or role == 'race'

local now = millis(micros)
if role == 'follow' then
  if now > tonumber(ARGV[6]) then
    return {'gone'}
  end
  role = 'try'
end
local held = read()
if type(held) == 'table' then
  return {'clash'}
end

if is_buried(private) then
  if role == 'woken' then
    -- Both items are still there, so it was the baton that ended the BLPOP.
    if not held and redis.call('LLEN', private) == 2 then
      pass_baton(line, signal, now)
    end
    redis.call('DEL', private)
  end
  return {'gone'}
end

local function granted()
  if blocked then
    wake(private)
  end
  return next_token(counter, micros, ARGV[7], ARGV[8])
end

if is_mine(held, id) then
  if update(digits(math.max(tonumber(ttl), time_left()))) then
    return granted()
  end
  held = false
end

local marks = redis.call('HMGET', line, 'gap', 'reserved', 'handover', 'overdue', 'wanted', 'tail')
local function remaining(mark)
  return (tonumber(mark or now) or math.huge) - now
end
local gap, reserved, handover = remaining(marks[1]), remaining(marks[2]), remaining(marks[3])
local overdue, wanted = marks[4], marks[5]
if math.max(gap, reserved, handover) > ABSURD then
  return {'damaged', line}
end

-- For a lock that is free: how long to wait all the same, or nothing if it may be taken.
local function deference()
  if gap > 0 and role ~= 'try' then
    return gap
  elseif reserved > 0 then
    return overdue ~= id and reserved
  elseif role == 'woken' or redis.call('LPOP', signal) then
    return nil
  elseif handover > 0 then
    return handover
  elseif role == 'check' or (role == 'wait' and wanted) then
    -- The holder left without a signal, and others may be ahead in the line.
    pass_baton(line, signal, now)
    return HANDOVER
  end
end

local wait = held and time_left() or deference()
if not wait and not create(value, ttl) then
  wait = math.max(time_left(), 0)
elseif not wait then
  redis.call('LPOP', signal)
  redis.call('HDEL', line, 'handover', 'reserved', 'gap')
  if overdue == id or marks[2] then
    redis.call('HDEL', line, 'overdue', 'window')
  end
  if reserved > 0 then
    redis.call('HSET', line, 'served', 1)
    keep_alive(line)
  end
  return granted()
end

if role == 'woken' and held and handover > 0 then
  -- Another library's client got there first, so the hand-over is off.
  redis.call('HDEL', line, 'handover')
end
if role == 'overdue' then
  if not overdue or overdue == id then
    redis.call('HSET', line, 'overdue', id, 'window', ARGV[6])
  end
  keep_alive(line, gap)
elseif overdue == id then
  -- It no longer polls, so the lock must not be kept for it in place of a baton.
  redis.call('HDEL', line, 'overdue', 'window')
end
if role ~= 'try' and role ~= 'poll' and role ~= 'overdue' then
  redis.call('HSET', line, 'wanted', 1)
  keep_alive(line, gap)
end
local ahead = ''
if role == 'wait' and ARGV[7] then
  ahead = marks[6] ~= id and marks[6] or ''
  redis.call('HSET', line, 'tail', id)
end
local foreign = held and not string.find(held, 'leasehold/1 ', 1, true)
local holder = held and not foreign and string.match(held, 'since=(%d+)') or ''
return {'busy', wait, foreign and 1 or 0, holder, wanted and 0 or 1, ahead}
