"""Kubeflow components, each of which calls one step, and the code that supports them in a pod.

A pod receives only the source of the component's function, so each component imports in its body. In a pod,
`kfp.dsl` has no `component` decorator, so a component's body must not import a module that defines one.
"""
