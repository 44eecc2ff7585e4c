"""A plugin for the rig's vLLM: sleep mode on the fake device, which has no memory to give back."""


def install():
    from fake_platform import FakePlatform
    from fake_worker import FakeWorker

    FakePlatform.is_sleep_mode_available = lambda self: True
    FakeWorker.sleep = FakeWorker.wake_up = lambda self, *args, **kwargs: None
