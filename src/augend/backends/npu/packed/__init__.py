"""Machine code for a worker's packed unit, whose registers have eight lanes of 32 bits.

No C compiler knows those registers, so this package selects and schedules the instructions itself.
The estimate counts the result of `routines.routine_for`, and the exporter prints it.
"""
