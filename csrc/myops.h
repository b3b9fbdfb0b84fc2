// The C++ interface: every operator's function, functional form and module.
#pragma once

#include <myops/api/detection.h>
#include <myops/api/layer_modules.h>
#include <myops/api/norm_modules.h>
#include <myops/operators/myops.h>
#include <myops/runtime/capability.h>
