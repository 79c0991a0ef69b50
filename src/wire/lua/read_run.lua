-- KEYS  the lock, unless the only other key comes alone; any of the run record, plan and pause
-- Reply {now in ms, {{each one's text or '', its ms left or a negative number}}}

local texts = {}
for index = math.min(2, #KEYS), #KEYS do
  local text = redis.call('GET', KEYS[index])
  texts[#texts + 1] = {text or '', text and redis.call('PTTL', KEYS[index]) or -2}
end
return {millis(clock()), texts}
