// Keeps what a record was turned into, so that a warm call is a look-up.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

namespace xla_linalg::foreign {

template <class Value>
class Cache {
 public:
  // It forgets everything when the sizes of its values would add up to more than that.
  explicit Cache(std::size_t capacity) : capacity_(capacity) {}

  // `make` runs outside the lock. Loading a kernel waits for its device, and that may be waiting
  // for a launch on another.
  template <class Make>
  std::shared_ptr<const Value> get(const std::string& key, std::size_t size, Make make) {
    std::unique_lock<std::mutex> lock(mutex_);
    if (const auto found = values_.find(key); found != values_.end()) return found->second;
    lock.unlock();
    std::shared_ptr<const Value> made = std::make_shared<Value>(make());
    lock.lock();
    if ((total_ += size) > capacity_) values_.clear(), total_ = size;
    return values_.emplace(key, std::move(made)).first->second;
  }

 private:
  const std::size_t capacity_;
  std::size_t total_ = 0;
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const Value>> values_;
};

}  // namespace xla_linalg::foreign
