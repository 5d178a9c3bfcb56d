#pragma once

// The one part that differs between families of cards.

#include "prefill.cuh"

namespace long_sequences = prefill;
