"""The one rule for outages: a task is blamed only while the service is seen to work.

evidence.py  what one failed attempt shows of the service
blame.py     whose fault the failures were
probes.py    which task tests a service that seems down, and when
circuit.py   the state of the pool's breaker, or of one key's
keys.py      which keys have a circuit
breakers.py  when a circuit opens, gives up and closes
gate.py      holds work back, and tells the others how attempts go
"""
