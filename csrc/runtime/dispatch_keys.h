// This thread's dispatch keys, which are private to torch.
#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

namespace myops {

// While it lives, autocast is off.
class NoAutocast {
 public:
  explicit NoAutocast(c10::DispatchKeySet keys = c10::autocast_dispatch_keyset) : guard_(keys) {}

 private:
  c10::impl::ExcludeDispatchKeyGuard guard_;
};

// While it lives, no mode, transform or tracer sees a call.
class Unwatched {
 private:
  c10::impl::ForceDispatchKeyGuard guard_{c10::default_included_set, c10::default_excluded_set};
};

// Those that a mode or a transform adds to every call.
inline c10::DispatchKeySet included_keys() {
  return c10::impl::tls_local_dispatch_key_set().included_;
}

inline bool is_below_autograd() {
  return c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality);
}

inline bool has_dispatch_modes() { return c10::impl::TorchDispatchModeTLS::any_modes_set(); }

}  // namespace myops
