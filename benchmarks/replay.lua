-- For wrk: replays a file of "PATH<tab>BODY" lines. A second argument is each connection's mean pause in milliseconds.
local requests, at, pause = {}, 0, 0

function init(args)
  for line in io.lines(args[1]) do
    local path, body = line:match("([^\t]*)\t(.*)")
    local method = body == "" and "GET" or "POST"
    requests[#requests + 1] = wrk.format(method, path, { ["Content-Type"] = "application/json" }, body)
  end
  pause = tonumber(args[2])
  if pause == 0 then delay = nil end
end

function request()
  at = at % #requests + 1
  return requests[at]
end

function delay()
  return math.floor(0.5 - pause * math.log(1 - math.random()))
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "seconds": %f, "refused": %d, "lost": %d, "p50_ms": %f, "p90_ms": %f, "p99_ms": %f}',
    summary.requests, summary.duration / 1e6, errors.status, errors.connect + errors.read + errors.write + errors.timeout,
    latency:percentile(50) / 1000, latency:percentile(90) / 1000, latency:percentile(99) / 1000))
end
