class Optimizer:
    def add_param_group(self, group):
        self.param_groups = [group]
