# A button between GPIO 17 and ground lights an LED on GPIO 27. Build the program with `cargo xtask guests`,
# and run the agent with --device button=gpio:/dev/gpiochip0:17 --device led=gpio:/dev/gpiochip0:27.
apiVersion: v1
kind: Pod
metadata:
  name: button
  labels: { app: button }
spec:
  containers:
    - name: main
      image: ../../target/guests/button.wasm
      resources:
        limits:
          devices.skerry.dev/button: 1
          devices.skerry.dev/led: 1
