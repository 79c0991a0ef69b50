-- Wakes waiters that another script admitted but could not reach.
--
-- KEYS  lock, and each waiter's private list
-- Reply 1

for index = 2, #KEYS do
  wake(KEYS[index])
end
return 1
