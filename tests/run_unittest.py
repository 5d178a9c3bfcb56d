"""run_unittest.py FOLDER NAME...: `python -m unittest` in FOLDER, with seconds less around it."""

import gc
import os
import sys
import unittest


class Runner(unittest.TextTestRunner):
    def run(self, test):
        gc.freeze()  # Each full collection would search all that has been imported.
        return super().run(test)


# The tests' packages are installed without bytecode, and are imported many times.
sys.dont_write_bytecode = False
gc.set_threshold(200_000)
os.environ["OMP_NUM_THREADS"] = "1"  # On small tensors the others would only spin.
sys.path[0] = sys.argv.pop(1)
result = unittest.main(None, testRunner=Runner, exit=False).result
sys.stdout.flush()
os._exit(not (result.testsRun and result.wasSuccessful()))  # PyTorch is slow to take apart.
