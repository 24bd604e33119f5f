-- Reads one request's records from Redis, applies ledger.lua to them, and writes them back.
-- KEYS has the record of each scope, and then the backup.
--
-- A server that is also a cache can evict any one record, which would then look as if it had never
-- been written. So on such a server every record is also kept in one hash, the backup. That has no
-- expiry, so volatile-* policies never evict it, and each request uses it, so allkeys-* policies
-- evict it last. If it is evicted even so, the store starts a new epoch, as after any other loss.

local SCOPES, BACKUP = #KEYS - 1, KEYS[#KEYS]

local function is_error(result)
  return type(result) == 'table' and result.err ~= nil
end

-- Redis does not say which command of a script it refused.
local function call(command, ...)
  local result = redis.pcall(command, ...)
  if is_error(result) then error('the command ' .. command .. ' failed: ' .. result.err, 0) end
  return result
end

-- The policy by which the server evicts, 'unknown' if it will not say, or nil if it never evicts.
local function eviction_policy()
  local info = redis.pcall('INFO', 'memory')
  if is_error(info) then
    -- An ACL that allows no hashes allows no backup.
    return not is_error(redis.pcall('HLEN', BACKUP)) and 'unknown' or nil
  end
  local policy = info:match('maxmemory_policy:([%w-]+)') or 'unknown'
  if policy ~= 'noeviction' and not info:match('\nmaxmemory:0%s') then return policy end
end

local function decode(stored, scope)
  if not stored and scope then stored = redis.pcall('HGET', BACKUP, scope) end
  return type(stored) == 'string' and cmsgpack.unpack(stored) or {}
end

local function check_eviction(head, clock)
  if head.eviction and call('HEXISTS', BACKUP, 'pool') == 0 then
    local noticed = max(clock + head.shift, head.last)
    head.epoch, head.intact_until = max(noticed, head.epoch + 1), 0
    head.hold = {noticed, max(head.hold[2], noticed + RECOVERY)}
  end
  if math.abs(clock - (head.eviction_checked or 0)) > SECOND then
    head.eviction, head.eviction_checked = eviction_policy(), clock
  end
end

local function write(key, scope, record, is_backed_up)
  if record.expires > now then
    local packed = cmsgpack.pack(record)
    call('SET', key, packed, 'PX', string.format('%.0f', ceil((record.expires - now) / 1000) + 1))
    if is_backed_up then call('HSET', BACKUP, scope, packed) end
  else
    call('DEL', key)
    if is_backed_up then call('HDEL', BACKUP, scope) end
  end
end

-- Each request looks at more entries than it can add, so expired ones cannot pile up.
local function sweep_backup()
  local from = call('HGET', BACKUP, 'cursor') or '0'
  local cursor, entries = unpack(call('HSCAN', BACKUP, from, 'COUNT', 2 * SCOPES))
  for i = 1, #entries, 2 do
    if entries[i] ~= 'cursor' and cmsgpack.unpack(entries[i + 1]).expires <= now then
      call('HDEL', BACKUP, entries[i])
    end
  end
  call('HSET', BACKUP, 'cursor', cursor)
end

local stored = call('MGET', unpack(KEYS, 1, SCOPES))
local head = decode(stored[1], 'pool')
if head.format and head.format ~= FORMAT then return {head.format} end
local time = call('TIME')
local clock, had_backup = time[1] * SECOND + time[2], head.eviction
check_eviction(head, clock)

local records = {head}
for i = 2, SCOPES do records[i] = decode(stored[i], head.eviction and request.updates[i].name) end
local changed, starts, refusals, is_contended = transact(records, clock)

-- The pool's record is written first, since only a script's first write can fail for lack of memory.
for i, record in ipairs(changed) do write(KEYS[i], request.updates[i].name, record, head.eviction) end
if head.eviction then
  sweep_backup()
elseif had_backup then
  call('DEL', BACKUP)
end

-- JSON keeps only 14 digits here, so the times go beside it.
return {
  FORMAT, cjson.encode({starts, refusals}), head.eviction or '', is_contended and 1 or 0,
  now, head.epoch, head.intact_until, head.expires, head.hold[2],
}
