-- KEYS  lock, line, signal, private list, token counter, and perhaps the list of the claim's follower;
--       or the lock alone while its slot migrates
-- ARGV  claim id, and optionally: ms to keep the lock taken, last token used, whether to bury the
--       claim, ms of gap that foreign pollers need, whether to wake its follower
-- Reply 1 if the claim had the lock, else 0

local REDISSON_GAP = 20 -- ms for a waiter that was told by PUBLISH to come and take the lock

local id, keep = ARGV[1], ARGV[2] or '0'
local held = read()
local mine = is_mine(held, id)
local told = 0
if mine and keep ~= '0' then
  update(keep, not has_finished(held) and (string.gsub(held, ' since=', ' finished=1 since=', 1)))
elseif mine then
  told = remove()
end
if #KEYS < 5 then
  return mine and 1 or 0
end

local line, signal, private, counter = KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local freed = mine and keep == '0'
local gap = told > 0 and REDISSON_GAP or 0

if ARGV[2] then
  gap = math.max(gap, tonumber(ARGV[5]))
  if ARGV[4] == '1' then
    bury(private)
    if redis.call('HGET', line, 'overdue') == id then
      freed = redis.call('HDEL', line, 'reserved') == 1 or freed
      redis.call('HDEL', line, 'overdue', 'window')
    end
  end
  if freed and ARGV[6] then
    wake(KEYS[6])
  end
  if ARGV[3] ~= '0' and tonumber(ARGV[3]) > (last_token(counter) or math.huge) then
    redis.call('SET', counter, ARGV[3], 'PX', COUNTER_TTL)
  end
end

-- Foreign clients hear no baton. Once ours have kept the lock busy for as long as the gap, it is
-- left to them for one gap.
local function opens_gap(now)
  local since = millis(string.match(held, 'since=(%d+)'))
  local marks = redis.call('HMGET', line, 'streak', 'last')
  local streak = marks[1] and since - marks[2] < gap and marks[1] or since
  local due = now - streak >= gap
  if due then
    redis.call('HDEL', line, 'streak', 'last')
    redis.call('HSET', line, 'gap', digits(now + gap))
  else
    redis.call('HSET', line, 'streak', digits(streak), 'last', digits(now))
  end
  keep_alive(line, 2 * gap)
  return due
end

if freed and (gap > 0 or redis.call('EXISTS', line) == 1) then
  local now = millis(clock())
  if not (mine and gap > 0 and opens_gap(now)) then
    local window = redis.call('HDEL', line, 'served') == 0 and redis.call('HGET', line, 'window')
    if window then
      redis.call('HSET', line, 'reserved', digits(now + window))
      keep_alive(line)
    else
      pass_baton(line, signal, now)
    end
  end
end
return mine and 1 or 0
