// What a CPU build of torch asks about a CUDA device from C++: there is one, and nothing to do for it.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace {

const c10::Device kOnlyDevice(c10::kCUDA, 0);

class OneDeviceGuard : public c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
  c10::Device getDevice() const override { return kOnlyDevice; }
  c10::Device exchangeDevice(c10::Device) const override { return kOnlyDevice; }
  c10::Stream getStream(c10::Device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, kOnlyDevice);
  }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
};

C10_REGISTER_GUARD_IMPL(CUDA, OneDeviceGuard)

}  // namespace

namespace at {

struct IdleHooks : CUDAHooksInterface {
  explicit IdleHooks(CUDAHooksArgs) {}
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return false; }
  void init() const override {}
};

C10_REGISTER_CLASS(CUDAHooksRegistry, CUDAHooks, IdleHooks)

}  // namespace at
