"""python THIS_FOLDER MODULE TARGET_FOLDER"""

import sys

from autokernel_torch.channel import main

main(sys.argv[1])
